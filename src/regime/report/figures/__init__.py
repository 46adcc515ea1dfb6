"""Each function draws one figure from a document, and returns it as SVG."""
