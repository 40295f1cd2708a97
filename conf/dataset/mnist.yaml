_target_: latentinv.data.MNIST
root: outputs/data/mnist
url: null
spatial_dims: 2
