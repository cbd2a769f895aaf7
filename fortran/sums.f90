!> Each mode's running sums of products of the series [u, A_1 u, ..., A_p u, increment of u].
!>
!> Pairs are in the order (1,1), (1,2), ..., (2,2), ... Each sum runs in time order, so it does
!> not depend on how a path is cut into blocks.
module spde_sums
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes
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
         real(real64), dimension(lanes) :: uu, ux, ud, xx, xd, dd
         real(real64) :: u, x, change
         integer(int64) :: first, k, lane, i, o1, o2, o3, o4

         o1 = o(1)
         o2 = o(2)
         o3 = o(3)
         o4 = o(4)
         do first = 0, n - lanes, lanes
            uu = totals(first + 1:first + lanes, 1)
            ux = totals(first + 1:first + lanes, 2)
            ud = totals(first + 1:first + lanes, 3)
            xx = totals(first + 1:first + lanes, 4)
            xd = totals(first + 1:first + lanes, 5)
            dd = totals(first + 1:first + lanes, 6)
            do i = 0, steps - 1
               !$omp simd private(k, u, x, change)
               do lane = 1, lanes
                  k = first + lane
                  u = frames(k, i)
                  x = c(k, 1)*frames(k + o1, i) + c(k, 2)*frames(k + o2, i) &
                      + c(k, 3)*frames(k + o3, i) + c(k, 4)*frames(k + o4, i)
                  change = frames(k, i + 1) - u
                  uu(lane) = uu(lane) + u*u
                  ux(lane) = ux(lane) + u*x
                  ud(lane) = ud(lane) + u*change
                  xx(lane) = xx(lane) + x*x
                  xd(lane) = xd(lane) + x*change
                  dd(lane) = dd(lane) + change*change
               end do
            end do
            totals(first + 1:first + lanes, 1) = uu
            totals(first + 1:first + lanes, 2) = ux
            totals(first + 1:first + lanes, 3) = ud
            totals(first + 1:first + lanes, 4) = xx
            totals(first + 1:first + lanes, 5) = xd
            totals(first + 1:first + lanes, 6) = dd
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
