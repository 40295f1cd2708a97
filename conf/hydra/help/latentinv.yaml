app_name: latentinv
header: "latentinv restores images from measurements, with error bars, under a learned prior."
footer: "The manual's docs/configuration.md explains every setting."
template: |
  ${hydra.help.header}

    latentinv [SETTINGS]         train a prior, or reuse the cached one, then invert
    latentinv-train [SETTINGS]   only train the prior
    latentinv-compare FOLDER     compare finished runs in a table and a web page

  == Examples ==
    A demonstration: CT of generated phantoms from six angles
      latentinv
    Deblur test digits, and score the result against the truth
      latentinv dataset=mnist operator=blur operator.sigma=2 noise.std=0.025
    Deblur your own measurements, with a prior trained on your own sharp examples
      latentinv dataset=files dataset.path=examples operator=blur operator.sigma=2 \
        observations=file observations.path=blurred noise.std=auto
    The same with no examples: the prior learns from generated pictures
      latentinv dataset=leaves operator=blur operator.sigma=2 \
        observations=file observations.path=blurred.png noise.std=auto
    One run for each of several values
      latentinv -m operator.angles=4,8,16

  == Common settings, written as key=value ==
    dry_run=true            print the plan, with its time and memory, and stop
    dataset.path=PATH       with dataset=files: the images that the prior learns from
    checkpoint=FILE         use this trained prior
    observations.path=PATH  with observations=file: the measurements to invert
    observations.count=N    how many of them
    noise.std=NUMBER        the noise level in the measurements' unit, or auto
    sampler.max_draws=N     the most draws of each chain; raise it if a run does not converge
    export=[tiff]           also write the results as TIFF files
    hydra.run.dir=FOLDER    where the results go; the same command resumes there
    logger=none             do not log to Weights & Biases

  == Choices, written as group=option ==
  $APP_CONFIG_GROUPS
  == More ==
    latentinv operator=blur --cfg job --resolve   list every setting of these choices
    latentinv --hydra-help                        the flags for sweeps and your own configs
  ${hydra.help.footer}
