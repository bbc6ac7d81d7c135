"""Small things that every layer needs: private files, the home folder, times and misspelt names."""
