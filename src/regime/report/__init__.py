"""Sentences, figures and pages. They read verdict documents, and never a table or a model."""
