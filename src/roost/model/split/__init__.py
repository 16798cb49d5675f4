"""What programs and the rest of Roost say to each other about placing components."""
