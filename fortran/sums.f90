!> Each mode's running sums of products of the series [u, A_1 u, ..., A_p u, increment of u].
!>
!> Pairs are in the order (1,1), (1,2), ..., (2,2), ... Each sum runs in time order, so it does
!> not depend on how a path is cut into blocks.
module spde_sums
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_stencil, only: stencil, add_product, is_one_group
   implicit none (type, external)
   private
   public :: add_frames, add_series

contains

   !> Add the steps between frames 0 to `steps`. `series` is scratch space, and `zero` is zero.
   pure subroutine add_frames(couplings, n, halo, steps, frames, zero, series, sums)
      type(stencil), intent(in) :: couplings(:)
      integer(int64), intent(in) :: n, halo, steps
      real(real64), intent(in) :: frames(1 - halo:n + halo, 0:steps), zero(n)
      real(real64), intent(out) :: series(n, steps, size(couplings) + 2)
      real(real64), intent(inout) :: sums(n, (size(couplings) + 2)*(size(couplings) + 3)/2)
      integer(int64) :: p, t, count

      count = size(couplings, kind=int64) + 2
      if (count == 3) then
         if (is_one_group(couplings(1))) then
            call add_one_group(couplings(1)%offsets(:, 1), couplings(1)%bands(:, :, 1), sums)
            return
         end if
      end if
      do t = 1, steps
         series(:, t, 1) = frames(1:n, t - 1)
         do p = 1, count - 2
            call add_product(couplings(p), 1.0_real64, frames(:, t - 1), zero, zero, &
                             series(:, t, p + 1))
         end do
         series(:, t, count) = frames(1:n, t) - frames(1:n, t - 1)
      end do
      call add_series(n, steps, count, series, sums)
   contains
      !> The same sums with the stencil and all six totals in registers.
      pure subroutine add_one_group(o, c, totals)
         integer(int64), intent(in) :: o(4)
         real(real64), intent(in) :: c(n, 4)
         real(real64), intent(inout) :: totals(n, 6)
         real(real64) :: u, x, change, uu, ux, ud, xx, xd, dd
         integer(int64) :: k, i

         !$omp simd private(i, u, x, change, uu, ux, ud, xx, xd, dd)
         do k = 1, n
            uu = totals(k, 1)
            ux = totals(k, 2)
            ud = totals(k, 3)
            xx = totals(k, 4)
            xd = totals(k, 5)
            dd = totals(k, 6)
            i = 0
            do
               u = frames(k, i)
               x = c(k, 1)*frames(k + o(1), i) + c(k, 2)*frames(k + o(2), i) &
                   + c(k, 3)*frames(k + o(3), i) + c(k, 4)*frames(k + o(4), i)
               change = frames(k, i + 1) - u
               uu = uu + u*u
               ux = ux + u*x
               ud = ud + u*change
               xx = xx + x*x
               xd = xd + x*change
               dd = dd + change*change
               i = i + 1
               if (i == steps) exit
            end do
            totals(k, 1) = uu
            totals(k, 2) = ux
            totals(k, 3) = ud
            totals(k, 4) = xx
            totals(k, 5) = xd
            totals(k, 6) = dd
         end do
      end subroutine add_one_group
   end subroutine add_frames

   pure subroutine add_series(n, steps, count, series, sums)
      integer(int64), intent(in) :: n, steps, count
      real(real64), intent(in) :: series(n, steps, count)
      real(real64), intent(inout) :: sums(n, count*(count + 1)/2)
      integer(int64) :: i, j, pair, t

      pair = 0
      do i = 1, count
         do j = i, count
            pair = pair + 1
            do t = 1, steps
               sums(:, pair) = sums(:, pair) + series(:, t, i)*series(:, t, j)
            end do
         end do
      end do
   end subroutine add_series

end module spde_sums
