"""What people look at: figures, colours, the contact sheet and the explorer."""
