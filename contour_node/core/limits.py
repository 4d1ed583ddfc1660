"""The largest scan that is accepted, in any format. Each is far above a real one."""

MAX_SLICES = 5000
MAX_VOXELS = 512 * 512 * MAX_SLICES
MAX_EXTENT_MM = 3000
