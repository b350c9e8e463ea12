# One corruption of each family: noise, blur, weather and digital.
_BASE_: _base.yaml
CORRUPTION:
  TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  SEVERITY: [5]
