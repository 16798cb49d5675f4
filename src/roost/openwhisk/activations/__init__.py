"""What invoking an action or firing a trigger comes to in Roost's own calls."""
