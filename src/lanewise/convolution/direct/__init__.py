"""The direct method: every product of the definition, summed in register tiles."""
