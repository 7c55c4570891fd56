"""From what the user wrote, and the columns of the data, to the numbers that the kernels take."""
