"""Describes the arrays in HDF5, netCDF and TIFF files, for copying and for linking alike."""
