!> Reads the arrays that pyspde/pseudospectral/tape.py lays end to end, in their order.
module spde_tape
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes
   implicit none (type, external)
   private
   public :: tape, read_integer, read_integers, read_reals

   type :: tape
      integer(int64), pointer, contiguous :: integers(:)
      real(real64), pointer, contiguous :: reals(:)
      integer(int64) :: integers_read = 0, reals_read = 0
   end type tape

contains

   subroutine read_integer(source, number)
      type(tape), intent(inout) :: source
      integer(int64), intent(out) :: number

      source%integers_read = source%integers_read + 1
      number = source%integers(source%integers_read)
   end subroutine read_integer

   subroutine read_integers(source, array)
      type(tape), intent(inout) :: source
      integer(int64), pointer, contiguous, intent(out) :: array(:)
      integer(int64) :: length

      call read_integer(source, length)
      array => source%integers(source%integers_read + 1:source%integers_read + length)
      source%integers_read = source%integers_read + length
   end subroutine read_integers

   !> Each array starts on a cache line.
   subroutine read_reals(source, array)
      type(tape), intent(inout) :: source
      real(real64), pointer, contiguous, intent(out) :: array(:)
      integer(int64) :: length

      call read_integer(source, length)
      array => source%reals(source%reals_read + 1:source%reals_read + length)
      source%reals_read = source%reals_read + (length + lanes - 1)/lanes*lanes
   end subroutine read_reals

end module spde_tape
