"""A node's part in Roost's decisions: measuring, pins, CPU weights, rates and components."""
