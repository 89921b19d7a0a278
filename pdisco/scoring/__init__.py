"""A model on a data set: the paper's metrics, and the shapes of its parts."""
