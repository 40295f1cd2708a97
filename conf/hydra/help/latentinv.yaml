app_name: latentinv
header: "latentinv: Bayesian inverse problems with a learned prior."
footer: "Use --cfg job to print a config without running it, and --hydra-help for Hydra's flags."
template: |
  ${hydra.help.header}

    latentinv [overrides]         train the prior or reuse the cached one, then invert
    latentinv-train [overrides]   train only
    latentinv-compare DIR...      compare runs in a table and a dashboard

  == Examples ==
    latentinv
    latentinv dataset=mnist operator=blur operator.sigma=2 noise.std=0.025
    latentinv checkpoint=prior.ckpt operator=subsampling operator.keep=0.2 logger=none
    latentinv -m model.latent_dim=8,16,32 observations.split=validation
    latentinv dataset=files dataset.path=examples observations=file observations.path=y.mat noise.std=auto
    latentinv dataset=leaves operator=blur observations=file observations.path=blurred.png noise.std=auto
    latentinv experiment=source_localisation

  == Groups (choose with group=option) ==
  $APP_CONFIG_GROUPS
  == Settings (change with key=value) ==
  $CONFIG
  ${hydra.help.footer}
