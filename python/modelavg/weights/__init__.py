"""The weight methods. Each asks the engine for fits, and none fits, predicts or prints."""
