"""Rowlake beside its peers, on the same data, with the answers checked."""
