"""What a novelty detector adds to a model: its scaling, its score and its limit."""
