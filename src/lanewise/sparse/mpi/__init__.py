"""Systems that span MPI ranks. mpi4py is imported only once a communicator has been passed."""
