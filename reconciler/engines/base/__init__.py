"""What all engines share: the interfaces that they implement, and the code that is written against those."""
