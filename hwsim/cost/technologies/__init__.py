"""Technology files: their formats, and the ones that ship with hwsim."""
