"""What operators take: arrays of any dtype and layout, and quantised ones."""
