"""The paper's study of test reviewers, and the submatrix behind it."""
