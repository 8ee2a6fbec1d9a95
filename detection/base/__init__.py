"""What every part needs: errors, files, seeds and model downloads."""
