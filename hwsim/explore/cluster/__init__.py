"""Running the heavy work on Dask workers. docs/cluster.md describes its use."""
