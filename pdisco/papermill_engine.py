Engine=None
