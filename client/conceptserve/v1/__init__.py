"""The generated stubs of the `conceptserve.v1` API. `make stubs` rebuilds them."""
