"""Operations on tensors that work through large inputs in bounded memory."""
