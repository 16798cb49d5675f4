"""Fork-join and leaf-spine scenarios, which drive the policy code of `shares`."""
