# The kernels that this machine cannot run, under emulation.
