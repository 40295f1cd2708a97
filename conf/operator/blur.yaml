_target_: latentinv.app.factories.blur
sigma: 2.0
kernel: null
# Any other boundary makes a volume many times slower.
boundary: ${by_dims:${oc.select:dataset.spatial_dims,2},zero,periodic}
key: null
normalise: null
# For a kernel that was measured: the level to subtract, and whether to move its peak to the middle.
background: auto
recentre: auto
# In µm, as [depth, height, width]. They replace the sizes that the files state.
voxel_size: null
kernel_voxel_size: null
