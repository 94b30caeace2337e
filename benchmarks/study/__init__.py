"""The batching study of docs/choosing-a-strategy.md."""
