"""The probe language, its IR and the passes over it."""
