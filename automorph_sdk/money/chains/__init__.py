"""The chains that ship: Electrum and Esplora servers, and the play chain."""
