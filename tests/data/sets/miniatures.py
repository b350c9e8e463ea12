"""Writing and opening tiny data sets, whose images are each of one shade of grey."""

from PIL import Image

from cuplot_plugin.data.sets.image_set import DataRequest
from cuplot_plugin.data.sets.registry import open_data_set


def put(path, shade=0, side=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (side, side), (shade,) * 3).save(path, "PNG")


def opened(name, root, **request):
    data = open_data_set(DataRequest(name, root, **request))
    data.check()
    data.fetch()
    return data


def shades(samples):
    return [int(samples.read(at)[0, 0, 0]) for at in range(len(samples))]
