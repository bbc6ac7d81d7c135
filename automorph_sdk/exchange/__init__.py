"""What a buyer and a seller hand each other: input, files and results."""
