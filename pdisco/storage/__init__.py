"""What is kept on disk: weights, the run folder, and what makes two runs the same."""
