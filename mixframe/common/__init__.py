"""What every layer needs: types, checks of arguments, threads and progress."""
