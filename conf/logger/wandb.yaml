mode: auto
project: latentinv
entity: null
dir: outputs
