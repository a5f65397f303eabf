"""What every part needs: text, units, files, errors and the compiled modules."""
