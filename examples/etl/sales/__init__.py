"""The parts of the ETL that know nothing of Roost, and so are tested like any other code."""
