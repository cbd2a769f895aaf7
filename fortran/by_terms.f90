!> One-stage steps that are made from the terms that their sums need, so each is worked out once.
module spde_by_terms
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_drift, only: drift, evaluate
   use spde_random, only: lanes, stream_size, fill_normals
   use spde_stencil, only: stencil, add_product
   use spde_sums, only: add_series
   implicit none (type, external)
   private
   public :: run_by_terms, by_stencil, by_transforms

   !> How a term is made. One of any other kind is given, and serves for one step.
   integer(int64), parameter :: by_stencil = 1, by_transforms = 2

contains

   !> Steps of du = z + change u + the sum of gains times terms. `series` is [u, each term, du].
   !> The transforms take `scales` times u, after `skipped` modes. `zero` and `work` start at zero.
   subroutine run_by_terms(n, halo, steps, kinds, stencils, transforms, skipped, scales, change, &
                           gains, zero, stream, u, series, sums, work)
      integer(int64), intent(in) :: n, halo, steps, skipped, kinds(:)
      type(stencil), intent(in) :: stencils(:)
      type(drift), intent(in) :: transforms
      real(real64), intent(in), contiguous :: scales(:)
      real(real64), intent(in) :: change(n), gains(n, size(kinds)), zero(n)
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: u(1 - halo:n + halo), series(n, 0:size(kinds) + 1)
      real(real64), intent(inout), contiguous :: sums(:, :), work(:, :)
      integer(int64) :: t, term, last, m

      last = size(kinds, kind=int64) + 1
      m = size(scales, kind=int64)
      do t = 1, steps
         call fill_normals(stream, n/lanes, series(:, last))
         series(:, 0) = u(1:n)
         series(:, last) = series(:, last) + change*u(1:n)
         do term = 1, last - 1
            if (kinds(term) == by_stencil) then
               call add_product(stencils(count(kinds(:term) == by_stencil)), 1.0_real64, u, zero, &
                                zero, series(:, term))
            else if (kinds(term) == by_transforms) then
               work(skipped + 1:skipped + m, 1) = scales*u(1:m)
               call evaluate(transforms, work(:, 1), work(:, 2))
               series(:m, term) = work(skipped + 1:skipped + m, 2)/scales
            end if
            series(:, last) = series(:, last) + gains(:, term)*series(:, term)
         end do
         u(1:n) = u(1:n) + series(:, last)
         call add_series(n, 1_int64, last + 1, series, sums)
      end do
   end subroutine run_by_terms

end module spde_by_terms
