"""Every config key. The methods declare their own; the keys of a run are declared here."""

from dataclasses import replace

from cuplot_plugin.base.options import Option, own_options, specs_of
from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_names

_SETTINGS = (
    "continual",
    "reset_each_shift",
    "gradual",
    "mixed_domains",
    "correlated",
    "reset_each_shift_correlated",
    "gradual_correlated",
    "mixed_domains_correlated",
    "mixed_domains_alternating",
    "class_runs",
)
_BENCHMARK_ORDER = (
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
)

RUN_KEYS = {
    "SETTING": Option("continual", "How the stream is put together.", choices=_SETTINGS),
    "DATA_DIR": Option("./data", "Where data sets are, or are downloaded to."),
    "CKPT_DIR": Option("./ckpt", "Where RobustBench weights are, or are downloaded to."),
    "SAVE_DIR": Option("./output", "Where each run gets its folder."),
    "DESC": Option("", "A note of yours, kept in the record."),
    "PRINT_EVERY": Option(-1, "Log the error so far every so many batches. -1: never.", least=-1),
    "TENSORBOARD": Option(
        True,
        "If tensorboard is installed, write the running error and the method's own scalars for it.",
    ),
    "DEVICE": Option(
        "auto",
        "Where to compute. auto is cuda where that works, and else cpu; any other is a demand.",
        choices=("auto", "cpu", "cuda", "mps"),
    ),
    "DETERMINISM": Option(True, "On CUDA, use deterministic algorithms wherever torch has them."),
    "CUDNN.BENCHMARK": Option(True, "Whether cuDNN times its algorithms, if DETERMINISM is off."),
    "MODEL.ADAPTATION": Option(
        "source",
        f"The method: {', '.join(method_names())}; or "
        "[one of yours](extending.md), as `path/file.py:Class`.",
    ),
    "MODEL.ARCH": Option(
        "Standard",
        "The model: a torchvision, timm or RobustBench name, `small_resnet`, `small_vit`, "
        "`cifar_resnet50`, `yearbook_cnn`, "
        "`hf/owner/name` or a saved folder of transformers, or "
        "`path/file.py:factory`.",
    ),
    "MODEL.WEIGHTS": Option(
        "IMAGENET1K_V1",
        "The name of a torchvision model's published weights, or of a CLIP's, such as `openai`.",
    ),
    "MODEL.USE_CLIP": Option(
        False, "Whether MODEL.ARCH names a model of open_clip, such as `ViT-B-16` or `RN50`."
    ),
    "MODEL.CKPT_PATH": Option(
        "", "Weights, as safetensors or a torch file. `{KEY}` in it stands for that key's value."
    ),
    "MODEL.CKPT_KEY": Option(
        "",
        "Which weights of a file that has several: a key such as `state_dict_ema`, or the prefix "
        "of their names. Unset: those under [a usual key](models.md#checkpoints).",
    ),
    "MODEL.TRANSFORM_INPUT": Option(
        "",
        "Whether torchvision's `googlenet` or `inception_v3` has its `transform_input` on. Unset: "
        "it has, unless `cuplot train` noted otherwise.",
        choices=("true", "false"),
    ),
    "MODEL.NUM_CLASSES": Option(0, "The number of logits. 0: the data set's classes.", least=0),
    "MODEL.INPUT_SIZE": Option(
        0, "Resize images to this side. 0: as the model needs.", least=0, most=8192
    ),
    "MODEL.MEAN": Option(
        (), "The mean that is subtracted from RGB in [0, 1]. Unset: the model's own.", item=float
    ),
    "MODEL.STD": Option(
        (),
        "The deviation that RGB is divided by after that. Unset: the model's own.",
        item=float,
        above=0,
    ),
    "CLIP.CLASS_NAMES": Option(
        (), "CLIP's classes, in the order of the labels. Unset: the data set's.", item=str
    ),
    "CLIP.CLASS_FILE": Option("", "A text file with those names instead, one on each line."),
    "CLIP.PROMPT_MODE": Option(
        "custom",
        "The prompts that a class's vector is the mean of. custom: PROMPT_TEMPLATE. ensemble: "
        "OpenAI's 80 templates for ImageNet. cupl: those in PROMPT_PATH. all_prompts: both.",
        choices=("custom", "ensemble", "cupl", "all_prompts"),
    ),
    "CLIP.PROMPT_TEMPLATE": Option(
        ("a photo of a {}.",), "Templates, in which `{}` stands for the class name.", item=str
    ),
    "CLIP.PROMPT_PATH": Option("", "A JSON file that maps each class name to a list of prompts."),
    "CLIP.PRECISION": Option(
        "fp32",
        "For the host's configs. The weights stay in float32, so use MIXED_PRECISION instead.",
        choices=("fp32", "fp16", "bf16"),
    ),
    "CLIP.FREEZE_TEXT_ENCODER": Option(
        True, "For the host's configs. The text encoder never learns, so false is refused."
    ),
    "CORRUPTION.DATASET": Option(
        "cifar10_c",
        "The data set: cifar10_c, cifar100_c, cifar10_m35, imagenet_c, imagenet_r, imagenet_a, "
        "imagenet_v2, imagenet_k (Sketch), pacs, pacs_guitar, vlcs, office31, office_home, "
        "domainnet, yearbook, evis, folder, folder_c, the demo's digits_c, or "
        "`path/file.py:Class`.",
    ),
    "CORRUPTION.TYPE": Option(
        _BENCHMARK_ORDER,
        "Corruptions or domains, in stream order. Where there are no corruptions, the default "
        "means every test domain.",
        item=str,
    ),
    "CORRUPTION.SEVERITY": Option(
        (5, 4, 3, 2, 1), "Severities of each corruption, in order.", item=int, least=1, most=5
    ),
    "CORRUPTION.MIX_SEVERITIES": Option(False, "Shuffle a corruption's severities together."),
    "CORRUPTION.NUM_EX": Option(
        -1, "Images for each domain and severity; in all, if mixed. -1: all.", least=-1
    ),
    "CORRUPTION.CLASSES": Option(
        0, "Stream only so many of the classes, which RNG_SEED draws. 0: all.", least=0
    ),
    "CORRUPTION.IMBALANCE": Option(
        1.0,
        "For a long tail: how many times as often the commonest class comes as the rarest.",
        least=1,
    ),
    "CORRUPTION.CLASS_ORDER": Option(
        "",
        "How class folders with numbers for names are labelled: by that number, or by their rank "
        "as text, as `ImageFolder` does. Unset: by number, if all are below 100,000.",
        choices=("number", "text"),
    ),
    "CORRUPTION.MASK": Option(
        False,
        "For class folders of yours that are named by WordNet id or by index: keep only the "
        "logits of the classes that have one.",
    ),
    "CORRUPTION.JUNK": Option(
        0.0, "The share of images that are replaced by noise, and not scored.", least=0, below=1
    ),
    "CORRUPTION.REPEATS": Option(
        1, "Each image comes so many times in a row, as in a video. NUM_EX counts all.", least=1
    ),
    "TEST.BATCH_SIZE": Option(128, "Images in a batch. A short last batch is kept.", least=1),
    "TEST.NUM_WORKERS": Option(
        4, "Processes that load images. Results do not depend on it.", least=0
    ),
    "TEST.DELTA_DIRICHLET": Option(
        0.0, "In correlated settings: δ of the class draw. 0: sort by class.", least=0
    ),
    "TEST.SPLIT": Option(
        "test",
        "validation streams the source's validation images instead, for tuning.",
        choices=("test", "validation"),
    ),
    "TEST.KEEP_SAMPLES": Option(
        0, "For the report's t-SNE and image strips: keep so many images' features.", least=0
    ),
    "TEST.SAVE_LOGITS": Option(False, "Whether predictions.npz also has every sample's logits."),
    "TEST.FORGETTING": Option(
        0, "After each domain, test the frozen method on so many clean images.", least=0
    ),
    "TEST.BUDGET": Option(
        0.0,
        "For equal compute: the forward and backward passes that a method may spend on an image. "
        "While it is over that, it predicts without adapting. 0: no limit.",
        least=0,
    ),
    "TUNING.SELECTION": Option(
        "none",
        "What the settings were chosen on. `cuplot tune` sets it, and tables show it.",
        choices=("none", "held_out", "validation", "oracle"),
    ),
    "TUNING.TRIALS": Option(0, "How many settings were tried.", least=0),
    "TUNING.DOMAINS": Option(
        (),
        "The domains that settings were tried on. A run on one of them counts as oracle.",
        item=str,
    ),
    "TUNING.DIGEST": Option(
        "",
        "A hash of the tuned method and options. A run with others is not labelled as "
        "tuned. Unset: those of the file that sets SELECTION.",
    ),
}
SOURCE_KEYS = {
    "SOURCE.ENABLED": Option(
        True, "Whether a method that takes source data gets it, as RMT and EATA do."
    ),
    "SOURCE.DIR": Option("", "Class folders of source images. Unset: the data set's own."),
    "SOURCE.REFERENCE": Option(
        0,
        "The source images that cuplot_auto or TEST.RESTORE gets as its reference. 0: none, or 256 "
        "if TEST.RESTORE needs one.",
        least=0,
    ),
    "SOURCE.NUM_SAMPLES": Option(
        -1, "The source images that a method gets. -1: all for RMT, and none for EATA.", least=-1
    ),
    "SOURCE.PERCENTAGE": Option(
        1.0,
        "The share of source images that a method gets, if NUM_SAMPLES is unset.",
        above=0,
        most=1,
    ),
    "SOURCE.NUM_WORKERS": Option(4, "Processes that load source images.", least=0),
    "SOURCE.VALIDATION": Option(
        0.2, "The share of each source class that training holds out.", above=0, below=1
    ),
    "SOURCE.SPLIT_SEED": Option(0, "Seeds the split into training and validation images.", least=0),
}
TRAIN_KEYS = {
    "TRAIN.RECIPE": Option(
        "plain",
        "How `cuplot train` trains.",
        choices=("erm", "contrastive", "augmix", "plain", "head", "small_resnet", "small_vit"),
    ),
    "TRAIN.PRETRAINED": Option(False, "Start from the published weights, under a new head."),
    "TRAIN.STEPS": Option(0, "Steps in all. 0: the recipe's.", least=0),
    "TRAIN.BATCH_SIZE": Option(
        0, "Images in a step; for erm and plain, of each source domain. 0: the recipe's.", least=0
    ),
    "TRAIN.LR": Option(0.0, "The top learning rate of the first phase. 0: the recipe's.", least=0),
    "TRAIN.SCHEDULE": Option(
        "",
        "The learning rate's schedule. Unset: the recipe's.",
        choices=("constant", "step", "cosine", "one_cycle"),
    ),
    "TRAIN.AUGMENTATION": Option(
        "",
        "For erm and plain: a random crop and flip, or those with colour jitter. Unset: the "
        "recipe's.",
        choices=("none", "crop", "colour"),
    ),
    "TRAIN.VALIDATE_EVERY": Option(0, "Steps between validations. 0: the recipe's.", least=0),
    "TRAIN.SEED": Option(0, "Seeds new weights, batches and augmentation.", least=0, below=2**32),
}
# People set these keys to 0 to turn something off, so their errors say what to do instead.
INSTEAD_OF_ZERO = {
    "SOURCE.PERCENTAGE": "For no source images, set SOURCE.ENABLED false.",
    "OPTIM.STEPS": "For no learning, set MODEL.ADAPTATION source or norm_test.",
    "CORRUPTION.SEVERITY": "For CIFAR's uncorrupted images, set CORRUPTION.TYPE clean.",
    "LAYERS.EARLY": "For no early layers, set LAYERS.EARLY_LR 0.",
}
METHOD_KEYS = specs_of(
    group for kind in METHODS.shipped.values() for group in traits_of(kind).groups
)
# Each of these is declared by one shipped method, so a user's method may declare it differently.
ONE_METHODS_KEYS = specs_of(
    group for kind in METHODS.shipped.values() for group in own_options(kind)
)
KEYS = RUN_KEYS | SOURCE_KEYS | TRAIN_KEYS | METHOD_KEYS
# A caller who passes `difficulty` means it to be used. A run always has severities to pass, and
# keeps them from the method unless it is asked.
KEYS["CURRICULUM.KNOWN_SHARE"] = replace(KEYS["CURRICULUM.KNOWN_SHARE"], default=0.0)
DEFAULTS = {key: spec.parse(key, spec.default) for key, spec in KEYS.items()}
