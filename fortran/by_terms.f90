!> A one-stage step that is made from the terms that its sums need, so each is worked out once.
module spde_by_terms
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_drift, only: drift, evaluate
   use spde_stencil, only: stencil, add_product
   use spde_sums, only: add_series
   implicit none (type, external)
   private
   public :: step_by_terms, transform_term, by_stencil, by_transforms

   !> How a term is made. One of any other kind is given, and serves for one step.
   integer(int64), parameter :: by_stencil = 1, by_transforms = 2

contains

   !> `series` is [u, each term, du], where du is z plus the `gains` times the others. It comes with
   !> z in place of du, and with the terms that are not of the kind `by_stencil`. `zero` is zero.
   pure subroutine step_by_terms(n, halo, kinds, stencils, gains, zero, u, series, sums, next)
      integer(int64), intent(in) :: n, halo, kinds(:)
      type(stencil), intent(in) :: stencils(:)
      real(real64), intent(in) :: gains(n, 0:size(kinds)), zero(n), u(1 - halo:n + halo)
      real(real64), intent(inout) :: series(n, 0:size(kinds) + 1)
      real(real64), intent(inout), contiguous :: sums(:, :)
      real(real64), intent(out) :: next(n)
      integer(int64) :: term, last

      last = size(kinds, kind=int64) + 1
      series(:, 0) = u(1:n)
      series(:, last) = series(:, last) + gains(:, 0)*u(1:n)
      do term = 1, last - 1
         if (kinds(term) == by_stencil) then
            call add_product(stencils(count(kinds(:term) == by_stencil)), 1.0_real64, u, zero, &
                             zero, series(:, term))
         end if
         series(:, last) = series(:, last) + gains(:, term)*series(:, term)
      end do
      next = u(1:n) + series(:, last)
      call add_series(n, 1_int64, last + 1, series, sums)
   end subroutine step_by_terms

   !> The transforms take `scales` times u, after `skipped` modes. `work` starts at zero.
   subroutine transform_term(threads, transforms, skipped, m, scales, u, term, work)
      integer(int64), intent(in) :: threads, skipped, m
      type(drift), intent(in) :: transforms
      real(real64), intent(in) :: scales(m), u(m)
      real(real64), intent(out) :: term(m)
      real(real64), intent(inout), contiguous :: work(:, :)

      work(skipped + 1:skipped + m, 1) = scales*u
      !$omp parallel num_threads(threads)
      call evaluate(transforms, work(:, 1), work(:, 2))
      !$omp end parallel
      term = work(skipped + 1:skipped + m, 2)/scales
   end subroutine transform_term

end module spde_by_terms
