"""Which cores a service gets, and who shares its cache or its sandbox."""
