!> Between rows of coefficients, in the order of a basis, and the state of one pack.
module spde_rows
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: pack_rows, unpack_rows

contains

   pure subroutine pack_rows(pack, n, places, rows, state)
      integer(int64), intent(in) :: pack, n
      integer(int64), intent(in), contiguous :: places(:)
      real(real64), intent(in), contiguous :: rows(:, :)
      real(real64), intent(out) :: state(pack, n/pack)
      integer(int64) :: row, k

      state = 0
      do row = 1, size(rows, 2)
         do k = 1, size(places)
            state(row, places(k)) = rows(k, row)
         end do
      end do
   end subroutine pack_rows

   pure subroutine unpack_rows(pack, n, places, state, rows)
      integer(int64), intent(in) :: pack, n
      integer(int64), intent(in), contiguous :: places(:)
      real(real64), intent(in) :: state(pack, n/pack)
      real(real64), intent(out), contiguous :: rows(:, :)
      integer(int64) :: row

      do row = 1, size(rows, 2)
         rows(:, row) = state(row, places)
      end do
   end subroutine unpack_rows

end module spde_rows
