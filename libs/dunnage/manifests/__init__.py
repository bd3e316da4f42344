"""Kubernetes documents to compact schema objects, with the API server's defaults and Karpenter's validation.

`read` turns files into documents, `compact` one document into payloads, and `load` does both. `expand` stands in for
the controllers that make pods. The other modules each read a few kinds, through the typed reader in `fields`.
"""
