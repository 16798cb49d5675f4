"""What a call uses, measured from inside its worker."""
