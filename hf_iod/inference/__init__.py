"""Using a loaded model. Nothing here imports training, dataset or publishing code."""
