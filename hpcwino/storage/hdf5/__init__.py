"""HDF5, and the formats that are made of it: NetCDF-4, NeXus and MATLAB 7.3."""
