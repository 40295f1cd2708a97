mode: auto
project: latentinv
entity: null
dir: outputs
upload_prior: true
