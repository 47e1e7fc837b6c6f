"""Child processes, and the executors that run jobs in them or on a Dask cluster."""
