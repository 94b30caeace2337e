"""The batching study of docs/study.md."""
